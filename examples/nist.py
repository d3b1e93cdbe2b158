"""The parameters' standard deviations in NIST's 27 nonlinear regression problems, from our Jacobians."""

import re

import datasets
import numpy as np
from numpy import arctan, cos, exp, pi, sin

import autograd_net as ag


def rational(b, x):
    degree = len(b) // 2
    return np.polyval(b[degree::-1], x) / (1 + x * np.polyval(b[:degree:-1], x))


def enso(b, x):
    waves = [(12, b[1], b[2]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in waves)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": lambda b, x: (
        b[0] * exp(-b[1] * x) + sum(h * exp(-(((x - m) / s) ** 2)) for h, m, s in (b[2:5], b[5:]))
    ),
    "Hahn1 Kirby2 Thurber": rational,
    "Lanczos1 Lanczos2 Lanczos3": lambda b, x: exp(-np.outer(x, b[1::2])) @ b[::2],
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, time, heat: b[0] - b[1] * time * exp(-b[2] * heat),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}


def correct_digits(path, model):
    text = path.read_text()
    certified, deviations = np.array(re.findall(r"b\d+ *= *\S+ +\S+ +(\S+) +(\S+)", text), float).T
    residual = float(re.search(r"Residual Standard Deviation: *(\S+)", text)[1])
    jacobian = ag.jacobian(model)(certified, *np.loadtxt(path, skiprows=60).T[1:])
    scale = np.linalg.norm(jacobian, axis=0)
    ours = residual * np.linalg.norm(np.linalg.inv(np.linalg.qr(jacobian / scale, "r")), axis=1) / scale
    return -np.log10(abs(ours / deviations - 1).max())


def main(folder):
    digits = {
        name: correct_digits(folder / f"nist/{name}.dat", model)
        for names, model in MODELS.items()
        for name in names.split()
    }
    for name, count in digits.items():
        print(f"{name:10} {count:.1f} digits")
    return digits


if __name__ == "__main__":
    main(datasets.data_folder(__doc__))
