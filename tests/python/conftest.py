"""These tests use the installed package. DSPARK names the `dspark` program, as for the launch scripts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", autouse=True)
def private_key_folder(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def program():
    return Path(os.environ.get("DSPARK", ROOT / "build/release/bin/dspark"))


@pytest.fixture(scope="session")
def write_case(tmp_path_factory):
    """Writes the files of a conformance case's recipe, after `change` has had its way with them."""

    def write(change=lambda files: None, name="mla-small"):
        folder = tmp_path_factory.mktemp("case")
        recipe = json.loads((ROOT / "tests/conformance" / name / "recipe.json").read_text())
        change(recipe["files"])
        (folder / "recipe.json").write_text(json.dumps(recipe))
        subprocess.run([sys.executable, ROOT / "tests/conformance/make_case.py", folder, folder], check=True)
        return folder

    return write


@pytest.fixture(scope="session")
def case(write_case):
    return write_case()


@pytest.fixture(scope="session")
def manual_example():
    """The Python block of a page under docs/ that has some text."""

    def find(page, text):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
        (block,) = (block for block in blocks if text in block)
        return block

    return find


@pytest.fixture
def server(case, program):
    command = [program, "serve", case / "experiment.yaml", "--set=serve.listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        process.address = next(line for line in process.stderr if "listening on" in line).split()[-1]
        yield process
        process.kill()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    is_required = request.param == "cpu" or os.environ.get("DSPARK_REQUIRE_GPU") == "1"
    if not is_required and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
