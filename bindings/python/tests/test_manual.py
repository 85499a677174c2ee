import pytest

from folders import Folder
from support import run_examples


@pytest.mark.parametrize(
    "page", ["python.md", "checkpoints.md", "e8p.md", "fusion.md", "formats.md"]
)
def test_the_manuals_examples_run(page, tmp_path):
    run_examples(page, FOLDER=Folder(tmp_path).awq().save())
