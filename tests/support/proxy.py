"""The shipped nginx configuration, with a certificate of its own for localhost."""

import subprocess

from tests.support import ROOT
from tests.support.programs import free_port, program, running

DEPLOY = ROOT / "deploy"


def nginx(folder, *, port, upstream, path=""):
    subprocess.run(
        [
            *(program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/CN=localhost"),
            *("-addext", "subjectAltName=DNS:localhost", "-keyout", "privkey.pem", "-out", "fullchain.pem"),
        ],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    site = (DEPLOY / "nginx.conf").read_text().replace("/etc/headroom/tls", str(folder))
    site = site.replace(":8000", f":{upstream}").replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("listen 80", f"listen 127.0.0.1:{free_port()}")
    site = site.replace("location / {", f"location {path}/ {{")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {scratch} {site} }}"
    (folder / "nginx.conf").write_text(main)
    return running([program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], port=port)
