import os
import subprocess
import sys

import anndata as ad
import numpy as np
from scipy.spatial import KDTree

APPROXIMATE_SEARCH = """
import sys, numpy as np, torch
from uqt._uncertainty import neighbours

neighbours._MOST_FOR_EXACT_SEARCH = 0
before = torch.get_num_threads()
np.save(sys.argv[2], neighbours.nearest(np.load(sys.argv[1]), 15).indices)
print(before, torch.get_num_threads())
"""


def test_the_approximate_search_finds_the_nearest_and_keeps_the_callers_threads(real_data, tmp_path):
    x = ad.read_h5ad(real_data / "tasks" / "pancreas_joint.h5ad").obsm["X_emb"]
    np.save(tmp_path / "x.npy", x)
    # A process of its own, since numba sets OpenMP's thread count only when it first starts its threads.
    command = [sys.executable, "-c", APPROXIMATE_SEARCH, tmp_path / "x.npy", tmp_path / "found.npy"]
    threads = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    result = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True, check=True)
    found, exact = np.load(tmp_path / "found.npy").reshape(-1, 15), KDTree(x).query(x, 15)[1]
    assert (found[:, :, None] == exact[:, None]).any(1).mean() > 0.97
    assert result.stdout.split() == ["1", "1"]
