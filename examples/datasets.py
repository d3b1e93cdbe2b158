"""Readers for the public data that some examples and benchmarks take from a folder. docs/examples.md lists it."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

import autograd_net as ag


def sin_pi(a):
    return np.sin(np.pi * a)


def cos_pi(a):
    return np.cos(np.pi * a)


# The numbering of Gaier and Ha's weight agnostic neural networks.
WANN_ACTIVATIONS = {
    1: "identity",
    2: "step",
    3: sin_pi,
    4: "gaussian",
    5: "tanh",
    6: "sigmoid",
    7: np.negative,
    8: "abs",
    9: "relu",
    10: cos_pi,
    11: "square",
}
WANN_SIZES = {"swing": (5, 1), "biped": (24, 4), "racer": (16, 3)}  # observations and actions


def data_folder(description):
    """The folder given on the command line, or else in AUTOGRAD_NET_DATA."""
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("AUTOGRAD_NET_DATA")
    parser.add_argument("folder", type=Path, default=default, nargs="?" if default else None, help="the data folder")
    return parser.parse_args().folder


def reactome_edges(folder):
    return pd.read_csv(folder / "reactome/edges.csv")


def reactome_samples(folder):
    """Protein levels with a row a sample, and each sample's group."""
    levels = pd.read_csv(folder / "reactome/sample_datamatrix.csv", index_col="Protein").T
    groups = pd.read_csv(folder / "reactome/sample_design_matrix.tsv", sep="\t", index_col="sample")["group"]
    return levels.loc[groups.index], groups


def gene_ontology_edges(folder):
    return pd.read_csv(folder / "gene_ontology/drugcell_ont.txt", sep="\t", names=["target", "source", "kind"])


def wann_matrix(folder, name):
    """The weights `[from, to]`, and each unit's activation number."""
    table = np.loadtxt(folder / f"wann/{name}.out", delimiter=",")
    return table[:, :-1], table[:, -1].astype(int)


def wann_network(folder, name):
    """Unit 0 is a constant 1, the observations follow, and the actions come last."""
    weights, activations = wann_matrix(folder, name)
    observations, actions = WANN_SIZES[name]
    return ag.Network.from_adjacency(
        weights,
        inputs=range(1 + observations),
        outputs=range(len(weights) - actions, len(weights)),
        activation={unit: WANN_ACTIVATIONS[number] for unit, number in enumerate(activations)},
        bias=False,
    )
