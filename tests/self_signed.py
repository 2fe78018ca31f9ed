"""A certificate for servers that tests run on 127.0.0.1."""

import subprocess


def make_certificate(folder):
    """Returns a PEM file with the certificate, and one with its key as well."""
    certificate, both = folder / "certificate.pem", folder / "server.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", both]
    subprocess.run([*command, *names, *files], check=True, capture_output=True)
    both.write_text(both.read_text() + certificate.read_text())
    return certificate, both
