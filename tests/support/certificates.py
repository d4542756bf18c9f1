"""Certificates for servers on 127.0.0.1."""

import subprocess


def write_certificate(program, folder, name="localhost"):
    """Writes a self-signed `certificate.pem` and its `key.pem`, and returns their paths."""
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem", folder / "key.pem"
