import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import ROOT, downloaded


@pytest.mark.thorough
def test_the_tutorials_commands_classify_alike_from_python_and_c(tmp_path):
    downloaded("timm/resnet18.a1_in1k/model.safetensors")
    for folder in "benchmarks", "examples":
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "photos").mkdir()
    picture = Image.open(ROOT / "docs" / "dashboard.png").convert("RGB")
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(0, 100, (4, 2))):
        picture.crop((x, y, x + 800, y + 600)).save(tmp_path / "photos" / f"{number}.jpg")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    done = subprocess.run(
        ["sh", "-e", "-c", "".join(blocks)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    from_python, from_c = re.findall(r"'s class: (\d+)", done.stdout)
    assert from_python == from_c and "int8" in done.stdout
    assert (tmp_path / "resnet18.html").exists()
