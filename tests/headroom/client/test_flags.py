import pytest

from headroom.client.failures import InvalidInput
from headroom.client.flags import script_text

SCRIPT = "#!/bin/sh\n#SBATCH --mem=4G -J café\nhostname\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_job_script_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "job.sh").write_text(SCRIPT, encoding)
    assert script_text(str(tmp_path / "job.sh")) == SCRIPT


def test_a_job_script_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "job.sh").write_bytes(b"\x7fELF\x81\x8d\x90")
    with pytest.raises(InvalidInput, match="--sbatch: This is not text"):
        script_text(str(tmp_path / "job.sh"))
