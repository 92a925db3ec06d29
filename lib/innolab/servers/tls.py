"""A throw-away certificate for a sandbox's TLS arms."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa


def write_certificate(folder: Path) -> dict[str, Path]:
    """Returns the server's options for it."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "innolab")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - day, now + 30 * day
    )
    files = {"ssl_cert": folder / "cert.pem", "ssl_key": folder / "key.pem"}
    pem = serialization.Encoding.PEM
    files["ssl_cert"].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    files["ssl_key"].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files
