"""Self-signed certificates for the tests' servers."""

import subprocess


def write_certificate(program, folder, name="localhost", address="127.0.0.1"):
    """Writes `certificate.pem` and its `key.pem`, and returns their paths."""
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", f"/CN={name}", "-keyout", "key.pem", "-out", "certificate.pem"]
    if address:
        command += ["-addext", f"subjectAltName=IP:{address}"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem", folder / "key.pem"


def write_certificate_with_key(program, path, **names):
    """Writes both into one file."""
    parts = write_certificate(program, path.parent, **names)
    path.write_text("".join(each.read_text() for each in parts))
    return path
