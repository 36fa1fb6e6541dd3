"""Certificates, made with the commands of PostgreSQL's manual."""

import subprocess

CA = ["basicConstraints=critical,CA:TRUE"]


def make(folder, name, common_name, issuer=None, extensions=None, dates=("-days", "2")):
    """Writes NAME.crt and NAME.key. One with an issuer and no extensions is of version 1, as older OpenSSLs make it."""
    command = ["openssl", "req", "-new", "-nodes", "-text", "-subj", f"/CN={common_name}", *dates]
    command += ["-out", f"{name}.crt", "-keyout", f"{name}.key", "-x509v1" if issuer and not extensions else "-x509"]
    if issuer:
        command += ["-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key", "-config", "/dev/null"]
    for extension in extensions or []:
        command += ["-addext", extension]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt"


def for_address(folder, address="127.0.0.1"):
    """Writes ca.crt, and server.crt as a public CA would make it."""
    make(folder, "server", "server", make(folder, "ca", "ca").stem, [f"subjectAltName=IP:{address}"])
    return folder / "ca.crt"
