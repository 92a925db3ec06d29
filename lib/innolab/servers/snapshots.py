"""Data directories that are loaded once, kept in the cache, and copied for each sandbox."""

import json
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

from innolab import locks, paths, processes, progress
from innolab.errors import LabError
from innolab.servers import dialect, room, sandbox, schemas, workspace
from innolab.servers.connection import Connection, SqlError
from innolab.servers.engines import Engine
from innolab.servers.sandbox import Sandbox
from innolab.workloads import lexer, sqltext
from innolab.workloads.datasets import Change, Dataset, Maker, fingerprint

_INVENTORY, _CHANGES = "inventory.json", "changes.json"
_STARTS_S, BYTES_A_SECOND = 4, 10e6  # of loading a data set, or of rebuilding its tables
_FOR_LOADING = {
    "innodb_buffer_pool_size": "512M",
    "innodb_redo_log_capacity": "256M",
    "innodb_flush_log_at_trx_commit": 0,
    "innodb_doublewrite": False,
    "innodb_fast_shutdown": 0,  # purge and merge now, not during someone's trial
    "innodb_buffer_pool_dump_at_shutdown": False,
    "log_bin": False,
    "max_allowed_packet": sqltext.LONGEST,
    "performance_schema": False,
}
_FOR_KEEPING = {**_FOR_LOADING, "innodb_redo_log_capacity": "8M"}
_AT_ONCE = 3  # data sets; building one waits for its server about half of the time
_VIEW = re.compile(r"CREATE\b[^(]*?\bVIEW\b", re.IGNORECASE)
_OF_A_VIEW = ("character_set_client", "collation_connection", "sql_mode")  # the settings that it keeps
_loading: set[Sandbox] = set()


@contextmanager
def restored(
    engine: Engine, data: Dataset | None, settings: Mapping[str, Any], wait: bool = True, **options: Any
) -> Iterator[Sandbox]:
    """A sandbox on a fresh copy of the data. Without `wait`, call wait_until_ready() before using it."""
    source = snapshot(engine, data, settings)
    with workspace.private_folder() as folder:
        server = Sandbox(engine, folder, settings, **options)
        server.made_from = data, settings
        if data and data.databases:
            server.database = data.home
        with room.watched(folder, sum(_inventory(source).values()) + room.needed(engine, settings), server.halt):
            shutil.copytree(source / "data", folder / "data", ignore=shutil.ignore_patterns("auto.cnf"))  # its UUID
            with server.launched(wait):
                yield server


def snapshot(engine: Engine, data: Dataset | None, settings: Mapping[str, Any]) -> Path:
    target, fixed = _place(engine, data, settings)
    if data is None:
        return _cached(target, lambda folder: _initialize(engine, fixed, folder))
    if (maker := data.made_by) and not data.base:
        return _cached(target, lambda folder: _take_over(engine, maker, fixed, folder))
    return _cached(target, lambda folder: _build(engine, data, fixed, folder))


def prepare(engines: Iterable[Engine], data: Dataset, settings: Mapping[str, Any]) -> None:
    """Build several engines' snapshots side by side. An error or an interrupt stops them all."""
    engines, started = list(engines), time.monotonic()
    expected_s = loading_s((engine, data, settings) for engine in engines)
    with ThreadPoolExecutor(_AT_ONCE) as pool, progress.steps(f"Loading {data.name}", expected_s) as advance:
        builds = [pool.submit(snapshot, engine, data, settings) for engine in engines]
        try:
            for build in builds:
                while wait([build], 1).not_done:
                    advance(time.monotonic() - started)
                build.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            while wait([build for build in builds if not build.cancelled()], 0.1).not_done:
                for server in list(_loading):
                    server.halt()


def loading_s(wanted: Iterable[tuple[Engine, Dataset, Mapping[str, Any]]]) -> float:
    """A rough time for those snapshots that are not in the cache yet."""
    sizes = {_place(engine, data, settings)[0]: data.size_bytes for engine, data, settings in wanted}
    return sum(_STARTS_S + size / BYTES_A_SECOND for at, size in sizes.items() if not (at / _INVENTORY).exists())


def _place(engine: Engine, data: Dataset | None, settings: Mapping[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Its folder in the cache, and the settings that are fixed when it is made."""
    fixed = {name: settings[name] for name in sorted(settings) if name in dialect.AT_INITIALIZE}
    fixed |= data.loaded_with(settings) if data and data.loaded_with else {}
    name = f"{data.name}-{fingerprint(fixed, data.fingerprint)}" if data else f"empty-{fingerprint(fixed)}"
    return paths.cache() / "datasets" / engine.name / name, fixed


def changes(engine: Engine, data: Dataset, settings: Mapping[str, Any]) -> list[Change]:
    """What had to be changed for the data to load."""
    path = snapshot(engine, data, settings) / _CHANGES
    return [Change(*row) for row in json.loads(path.read_text())] if path.exists() else []


def check_fits_one_schema(data: Dataset) -> None:
    if data.databases:
        raise LabError(
            f"The dump holds several databases ({', '.join(data.databases)}), and on an existing server the lab stays "
            "in its own schema. Use a sandbox, or dump one database alone, without --databases."
        )


def load(session: Connection, data: Dataset, first_part: int = 0) -> list[Change]:
    if not session.in_sandbox:
        check_fits_one_schema(data)
    changed: list[Change] = []
    views: list[_View] = []
    due = time.monotonic() + data.size_bytes / BYTES_A_SECOND
    with progress.task(f"Loading {data.name}") as show:
        for number, part in enumerate(data.parts[first_part:], first_part + 1):
            show(f"Loading {data.name}: part {number} of {len(data.parts)}, {progress.left(due - time.monotonic())}")
            if data.databases:
                _go_home(session, data.home)
            for step in part():
                if isinstance(step, Change):
                    changed.append(replace(step, written=""))
                else:
                    changed += _send(session, *step, data, views if data.databases and data.repair else None)
            session.rows("SET NAMES utf8mb4")  # a part's own character set ends with it
            changed += _retry(session, views, data, is_last=number == len(data.parts))
    session.rows("COMMIT")
    session.rows("UNLOCK TABLES")
    analyze(session)
    for (what, action, why), count in Counter((one.what, one.action, one.why) for one in changed).items():
        progress.note(f"Loading, {action}{f' {count} times' * (count > 1)}: {what} ({why}).")
    return changed


def _go_home(session: Connection, home: str) -> None:
    """A session can leave its schema for none only by dropping it."""
    name = lexer.quoted(home or "innolab passing through")
    for sql in ("UNLOCK TABLES", f"CREATE DATABASE IF NOT EXISTS {name}", f"USE {name}"):
        session.rows(sql)
    if not home:
        session.rows(f"DROP DATABASE {name}")


class _View(NamedTuple):
    """One of a dump that could not be made yet. It may read from a database that a later file brings."""

    where: str
    sql: str
    schema: str
    settings: str


def _send(session: Connection, where: str, sql: str, data: Dataset, waiting: list[_View] | None) -> Iterator[Change]:
    while sql:
        try:
            session.send(sql)
            return
        except SqlError as error:
            if waiting is not None and _VIEW.match(lexer.uncommented(sql[:4000], bare=True)):
                (row,) = session.rows(f"SELECT {', '.join(f'@@{name}' for name in _OF_A_VIEW)}")
                settings = ", ".join(f"{name} = '{value}'" for name, value in zip(_OF_A_VIEW, row, strict=True))
                waiting.append(_View(where, sql, schemas.current(session), settings))
                return
            if not (repaired := data.repair and data.repair(where, sql, error, session)):
                shown = error.discreet(sql)
                known = schemas.names(session) if error.code in schemas.NOT_THERE else ()
                raise LabError(f"{where}: {shown}{schemas.blamed(error.code, shown.message, '', known)}") from None
            change, sql = repaired
            yield change


def _retry(session: Connection, views: list[_View], data: Dataset, is_last: bool) -> Iterator[Change]:
    """For as long as that makes any, since one view may read another. After the last part, none can wait."""
    has_stalled = False
    while views and (is_last or not has_stalled):
        tried, views[:] = list(views), []
        for view in tried:
            schemas.use(session, view.schema)
            session.rows(f"SET @innolab_mode = @@sql_mode, {view.settings}")
            yield from _send(session, view.where, view.sql, data, None if has_stalled else views)
            session.rows("SET NAMES utf8mb4, sql_mode = @innolab_mode")
        has_stalled = len(views) == len(tried)


def analyze(session: Connection) -> None:
    for table in schemas.tables(session):
        session.rows(f"ANALYZE TABLE {table.sql}")


def tables(session: Connection) -> list[str]:
    """The user's, as a statement of this session would name them."""
    here = schemas.current(session)
    return [lexer.quoted(table.name) if table.schema == here else table.sql for table in schemas.tables(session)]


def _cached(target: Path, build: Callable[[Path], None]) -> Path:
    with locks.building(target):
        with suppress(OSError, ValueError):
            if json.loads((target / _INVENTORY).read_text()) == _inventory(target):
                return target
        if target.exists():
            progress.note(
                f"The cached data set {target.parent.name}/{target.name} is incomplete, so it is built again."
            )
            shutil.rmtree(target)
        target.mkdir(mode=0o700)  # it may hold a user's data
        try:
            build(target / "data")
            (target / _INVENTORY).write_text(json.dumps(_inventory(target)))
        except BaseException:
            shutil.rmtree(target)
            raise
    return target


def _inventory(target: Path) -> dict[str, int]:
    return {str(path.relative_to(target)): path.stat().st_size for path in target.glob("data/**/*") if path.is_file()}


def _build(engine: Engine, data: Dataset, fixed: Mapping[str, Any], target: Path) -> None:
    changed = changes(engine, data.base, fixed) if data.base else []
    with restored(engine, data.base, {**_FOR_LOADING, **fixed}, strict=False) as server:
        _loading.add(server)
        try:
            with server.connect() as session:
                changed += load(session, data, len(data.base.parts) if data.base else 0)
        finally:
            _loading.remove(server)
        _keep(server, fixed, target)
    target.with_name(_CHANGES).write_text(json.dumps(list(map(astuple, changed))))


def _take_over(engine: Engine, maker: Maker, fixed: Mapping[str, Any], target: Path) -> None:
    with maker(engine, {**_FOR_LOADING, **fixed}) as (server, changed):
        _keep(server, fixed, target)
    target.with_name(_CHANGES).write_text(json.dumps(list(map(astuple, changed))))


def _initialize(engine: Engine, fixed: Mapping[str, Any], target: Path) -> None:
    doing = progress.task(f"Initialising a data directory for {engine.name}")
    with doing, workspace.private_folder() as folder, tempfile.TemporaryFile() as script:
        (folder / "data").mkdir()
        options = {**sandbox.isolation(engine, folder), **fixed}
        if dialect.lacks(engine, "initialize"):
            script.write(_bootstrap_sql(engine))
            script.seek(0)
            options |= {"bootstrap": None, "max_allowed_packet": "8M", "default_storage_engine": "MyISAM"}
        else:
            options["initialize_insecure"] = None
        command = [str(engine.binary), "--no-defaults", *dialect.arguments(options)]
        processes.output(command, engine.placed(), stdin=script, cwd=folder)
        _drop_redo(engine, folder / "data")
        with Sandbox(engine, folder, {**_FOR_KEEPING, **fixed}).launched() as server:
            strangers = "SELECT user, host FROM mysql.user WHERE user = '' OR host <> 'localhost'"
            for user, host in server.control.rows(strangers):
                server.control.rows(f"DROP USER '{user}'@'{host}'")
            _keep(server, fixed, target)


def _bootstrap_sql(engine: Engine) -> bytes:
    parts = ("system_tables", "performance_tables", "system_tables_data")
    files = [engine.shared_file(f"mariadb_{part}.sql", f"mysql_{part}.sql") for part in parts]
    if not files[0]:
        raise LabError(f"{engine.binary} needs its release's share folder beside bin, with mysql_system_tables.sql.")
    start = b"CREATE DATABASE IF NOT EXISTS mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
    return start + b"\n".join(file.read_bytes() for file in files if file)


def _keep(server: Sandbox, fixed: Mapping[str, Any], target: Path) -> None:
    server.shut_down()
    if dialect.lacks(server.engine, "recreates_redo"):  # every copy will include the log, so make it small
        with Sandbox(server.engine, server.folder, {**_FOR_KEEPING, **fixed}).launched() as again:
            again.shut_down()
    _drop_redo(server.engine, server.folder / "data")
    shutil.move(server.folder / "data", target)


def _drop_redo(engine: Engine, datadir: Path) -> None:
    """After a clean stop the redo log holds nothing. Without it a copy is smaller, and can start with any size."""
    if not dialect.lacks(engine, "recreates_redo"):
        for pattern in dialect.REDO_FILES:
            for file in datadir.glob(pattern):
                file.unlink()
