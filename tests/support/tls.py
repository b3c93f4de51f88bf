"""Certificates for tests, made with the openssl command."""

import subprocess

# Of the password "sesame", at bcrypt's cost 4 and cost 12.
QUICK_HASH = "$2b$04$ySzeCegYCyg4gmyP5WLPwOXLX/BonUXUxV7E3hdhG2HiRkn7746Ju"
SLOW_HASH = "$2b$12$5zLPUaCsGTOxra3FU1LlluV24XiwLOPCj0CQM0L8dxTET8Gaopuye"


def make_certificate(folder, name, signer=None, san="IP:127.0.0.1"):
    """Writes NAME.crt and NAME.key. Without a signer it is an authority."""
    signing = ["-CA", f"{signer}.crt", "-CAkey", f"{signer}.key", "-addext", f"subjectAltName={san}",
               "-addext", "basicConstraints=CA:FALSE"] if signer else ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt", *signing],
                   cwd=folder, check=True, capture_output=True)
