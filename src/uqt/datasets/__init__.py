"""Example data, real and simulated."""

from uqt.datasets._hlca import hlca
from uqt.datasets._pancreas import pancreas
from uqt.datasets._pbmc import pbmc
from uqt.datasets._pbmc_counts import pbmc_counts
from uqt.datasets._simulate import simulate_atlas
from uqt.datasets._tcga import tcga, tcga_pairs

__all__ = ["hlca", "pancreas", "pbmc", "pbmc_counts", "simulate_atlas", "tcga", "tcga_pairs"]
