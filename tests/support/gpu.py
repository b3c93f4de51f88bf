"""The base of the tests on a real GPU. They load it, but reset nothing and change no setting.

They use unittest and no other package, since GPU machines often cannot install any.
"""

import functools
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from .node import BUILD, GPUVET, PROJECT

PEERS = PROJECT / "tests/gpu/peers.cu"


def has_gpu():
    return shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


@functools.cache
def peers_program():
    nvcc = shutil.which("nvcc", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    if not nvcc:
        raise unittest.SkipTest("it needs nvcc and cuBLAS, for the program that gpuvet is compared with")
    subprocess.run([nvcc, "-O2", "-arch=native", "-cudart=shared", PEERS, "-lcublas", "-o", BUILD / "peers",
                    f"-Xlinker=-rpath,{Path(nvcc).resolve().parents[1]}/lib64"], check=True)
    return BUILD / "peers"


@unittest.skipUnless(has_gpu(), "this machine has no NVIDIA GPU")
class OnGpu(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gpuvet-test-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.env = {**os.environ, "GPUVET_RUN_DIR": f"{self.folder}/run", "GPUVET_STATE_DIR": f"{self.folder}/state"}

    def gpuvet(self, *arguments, **options):
        command = [str(word) for word in (GPUVET, *arguments)]
        return subprocess.run(command, env=self.env, stdout=subprocess.PIPE, text=True, **options).stdout

    def peers(self, what):
        return float(subprocess.check_output([peers_program(), what], env=self.env))
