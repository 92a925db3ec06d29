"""An address from a SQLAlchemy URL, with the password from somewhere safer."""

import os
import re
import ssl
from urllib.parse import parse_qsl

import sqlalchemy

from innolab.errors import LabError, TrialFailed
from innolab.servers.address import Address
from innolab.servers.connection import SqlError
from innolab.tools.database import gate
from innolab.tools.options import optionfile

_FORM = "mysql://USER@HOST:PORT/SCHEMA"
_KEYS = ("unix_socket", "ssl", "ssl_ca", "read_default_file")
_VERIFIES = {  # what each value of ssl verifies; None is no TLS
    **dict.fromkeys(("true", "1", "yes", "on", "verify_identity"), "identity"),
    "verify_ca": "ca",
    "unverified": "nothing",
    **dict.fromkeys(("false", "0", "no", "off", "disabled"), None),
}


def address(text: str) -> Address:
    """No message quotes the URL, since a malformed one may hold a password."""
    try:
        url = sqlalchemy.make_url(text.strip())
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise LabError(f"The server's URL cannot be read. Write it as {_FORM}.") from None
    query = dict(parse_qsl(text.strip().partition("?")[2], keep_blank_values=True))  # SQLAlchemy drops a bare ssl
    if url.password is not None or any("passw" in key.lower() for key in query):
        raise LabError("The server's URL holds a password. Put it in MYSQL_PWD or in an option file instead.")
    if url.get_backend_name() not in ("mysql", "mariadb") or not (url.host or query.get("unix_socket")):
        raise LabError(f"The server's URL must be {_FORM}, or mysql://USER@/SCHEMA?unix_socket=PATH.")
    if unknown := [key for key in query if key not in _KEYS]:
        raise LabError(f"The server's URL has the unknown option {unknown[0]}. It takes {', '.join(_KEYS)}.")
    if not re.fullmatch(r"\w{1,64}", schema := url.database or "innolab", re.ASCII):
        raise LabError("The schema in the server's URL must be a name of letters, digits and underscores.")
    login = _login(query["read_default_file"]) if "read_default_file" in query else {}
    if not (user := url.username or login.get("user")):
        raise LabError(f"The server's URL names no account. Write it as {_FORM}.")
    ca, verifies = _tls(query, login)
    return Address(
        user,
        os.environ.get("MYSQL_PWD", "") if (password := login.get("password")) is None else password,
        socket=query.get("unix_socket"),
        host=url.host or "",
        port=url.port or 3306,
        database=schema,
        tls=verifies is not None,
        tls_ca=ca,
        tls_verifies=verifies or "identity",
    )


def explained(error: TrialFailed | SqlError) -> str:
    """Why a server could not be reached or used, and what to try."""
    why = gate.error(error.code, error.message) if isinstance(error, SqlError) else str(error)
    if "CERTIFICATE_VERIFY_FAILED" in why:
        return (
            f"{why}. Name the certificate that signed the server's with ssl_ca=FILE, and add ssl=verify_ca if the "
            "server's lacks its host name, as those that MySQL makes for itself do. ssl=unverified checks nothing."
        )
    return f"{why}. Check the URL, ?ssl=true if the server wants TLS, and the password in MYSQL_PWD or the option file."


def _tls(query: dict[str, str], login: dict[str, str | None]) -> tuple[str | None, str | None]:
    """The certificate to trust, and what is verified. The option file's wish for TLS holds unless the URL has one."""
    mode = query["ssl"].lower() if "ssl" in query else "true" if "ssl_ca" in query else _mode_of_file(login)
    if mode not in _VERIFIES:
        raise LabError("In the server's URL, ssl must be true, verify_identity, verify_ca, unverified or false.")
    verifies = _VERIFIES[mode]
    if verifies not in ("identity", "ca"):
        if "ssl_ca" in query:
            raise LabError(f"The server's URL has ssl_ca, which verifies the server, and ssl={mode}. Take one out.")
        return None, verifies
    if (ca := query.get("ssl_ca", login.get("ssl_ca"))) is None:
        if verifies == "ca":  # anyone can get a certificate that the system trusts, for a name of their own
            raise LabError("ssl=verify_ca needs ssl_ca=FILE in the server's URL, to say whose signature counts.")
        return None, verifies
    ca = os.path.expanduser(ca)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca)
    except OSError as error:
        raise LabError(f"ssl_ca must be a certificate in PEM form. {ca}: {error.strerror}.") from None
    return ca, verifies


def _mode_of_file(login: dict[str, str | None]) -> str:
    if mode := (login.get("ssl_mode") or "").lower():
        return mode if mode in ("disabled", "verify_ca") else "true"
    values = [(login[name] or "on").lower() for name in ("ssl", "ssl_ca", "ssl_verify_server_cert") if name in login]
    return "true" if any(_VERIFIES.get(value, "a file") for value in values) else "false"


def _login(file: str) -> dict[str, str | None]:
    entries = optionfile.read(file, ("client", "innolab"))
    return {entry.name.removeprefix("loose_"): entry.value for entry in entries if isinstance(entry, optionfile.Option)}
