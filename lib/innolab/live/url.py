"""An address from a SQLAlchemy URL, with the password from somewhere safer."""

import os
import re
import ssl

import sqlalchemy

from innolab.errors import LabError
from innolab.options import optionfile
from innolab.servers.address import Address

_FORM = "mysql://USER@HOST:PORT/SCHEMA"
REMEDY = "Check the URL, ?ssl=true if the server wants TLS, and the password in MYSQL_PWD or the option file."
_KEYS = ("unix_socket", "ssl", "ssl_ca", "read_default_file")


def address(text: str) -> Address:
    """No message quotes the URL, since a malformed one may hold a password."""
    try:
        url = sqlalchemy.make_url(text.strip())
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise LabError(f"The server's URL cannot be read. Write it as {_FORM}.") from None
    query = {key: values[-1] for key, values in url.normalized_query.items()}
    if url.password is not None or any("passw" in key.lower() for key in query):
        raise LabError("The server's URL holds a password. Put it in MYSQL_PWD or in an option file instead.")
    if url.get_backend_name() not in ("mysql", "mariadb") or not (url.host or "unix_socket" in query):
        raise LabError(f"The server's URL must be {_FORM}, or mysql://USER@/SCHEMA?unix_socket=PATH.")
    if unknown := [key for key in query if key not in _KEYS]:
        raise LabError(f"The server's URL has the unknown option {unknown[0]}. It takes {', '.join(_KEYS)}.")
    if not re.fullmatch(r"\w{1,64}", schema := url.database or "innolab", re.ASCII):
        raise LabError("The schema in the server's URL must be a name of letters, digits and underscores.")
    login = _login(query["read_default_file"]) if "read_default_file" in query else {}
    if not (user := url.username or login.get("user")):
        raise LabError(f"The server's URL names no account. Write it as {_FORM}.")
    ca = os.path.expanduser(query["ssl_ca"]) if "ssl_ca" in query else None
    if ca is not None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca)
        except OSError as error:
            raise LabError(f"ssl_ca must be a certificate in PEM form. {ca}: {error.strerror}.") from None
    return Address(
        user,
        login.get("password", os.environ.get("MYSQL_PWD", "")),
        socket=query.get("unix_socket"),
        host=url.host or "",
        port=url.port or 3306,
        database=schema,
        tls=ca is not None or query.get("ssl", "false").lower() not in ("false", "0", "no", "off"),
        tls_ca=ca,
    )


def _login(file: str) -> dict[str, str]:
    entries = optionfile.read(file, ("client", "innolab"))
    return {e.name: e.value for e in entries if isinstance(e, optionfile.Option) and e.value is not None}
