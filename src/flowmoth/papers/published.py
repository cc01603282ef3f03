"""The numbers that the PMFO paper prints. They are only ever shown beside ours."""

from flowmoth.papers.experiment import Spread

WEIGHT_SEARCH: dict[int, dict[str, Spread | float]] = {
    2: {
        "MFO": Spread(0.940397, 0.002536),
        "PSO": Spread(0.923469, 0.005140),
        "GWO": Spread(0.939882, 0.003167),
        "KNN": 0.925067,
        "SVM": 0.919361,
        "Naive Bayes": 0.608596,
    },
    3: {
        "MFO": Spread(0.968548, 0.002122),
        "PSO": Spread(0.958741, 0.002986),
        "GWO": Spread(0.955524, 0.002622),
        "KNN": 0.937934,
        "SVM": 0.939921,
        "Naive Bayes": 0.654419,
    },
}
"""Tables 2 and 3: accuracy."""

WEIGHT_SEARCH_SECONDS = {
    2: {"MFO": 81.455, "PSO": 135.918, "GWO": 133.491},
    3: {"MFO": 362.971, "PSO": 607.764, "GWO": 616.583},
}

FUNCTION_VALUES = {
    "f1": {"pmfo": Spread(2.3425e-14, 1.2319e-13), "mfo": Spread(3.6716e-13, 5.9147e-13)},
    "f2": {"pmfo": Spread(5.1893e-9, 3.0818e-9), "mfo": Spread(7.8062e-9, 9.2393e-9)},
    "f3": {"pmfo": Spread(0.082636, 0.209585), "mfo": Spread(0.038062, 0.043858)},
    "f4": {"pmfo": Spread(0.090248, 0.050483), "mfo": Spread(0.108808, 0.044769)},
    "f5": {"pmfo": Spread(0.1543, 3.176), "mfo": Spread(7.7671, 6.176)},
    "f6": {"pmfo": Spread(8.6771e-8, 5.7615e-6), "mfo": Spread(2.0415e-7, 1.7511e-7)},
    "f7": {"pmfo": Spread(0.009523, 0.208581), "mfo": Spread(0.077749, 0.171080)},
    "f8": {"pmfo": Spread(0.001649, 0.005124), "mfo": Spread(0.004395, 0.002523)},
}
"""Tables 6 and 8: the average, and the spread that the paper calls variance."""

UCI_SELECTION = {
    "Glass": {"pmfo": (2, 0.797978), "mfo": (4, 0.782778)},
    "Breast": {"pmfo": (4, 0.966704), "mfo": (2, 0.924271)},
    "Abalone": {"pmfo": (3, 0.265281), "mfo": (3, 0.262053)},
    "Wine": {"pmfo": (5, 0.943396), "mfo": (6, 0.934579)},
    "Iris": {"pmfo": (1, 0.941945), "mfo": (1, 0.941945)},
    "Ecoli": {"pmfo": (4, 0.893901), "mfo": (6, 0.893589)},
}
"""Table 11: features kept, and accuracy."""

MEAN_WEIGHTS = (
    *(5.619589, 9.650791, 4.282662, 6.494251, 8.390892, 7.107178, 5.752698, 3.011028),
    *(2.883600, 2.733738, 4.100507, 5.615577, 6.363829, 3.248322, 4.471637, 5.707215),
    *(5.514407, 5.487701, 4.147335, 4.782790, 3.658905, 4.694852, 7.443937, 2.886449),
    *(2.702098, 6.152995, 2.928758, 7.309848, 5.841692, 9.088569, 5.612757, 4.074626),
    *(2.119303, 4.254331, 5.930137, 2.171261, 5.624371, 6.962610, 7.559233, 4.223209),
)
"""Table 12, for the paper's features 1 to 40."""

SUBSET_SIZES = {5: 1, 7: 3, 8: 4, 9: 7, 10: 14, 11: 11, 12: 5, 13: 3, 14: 1}
"""Table 13: how many runs kept each number of features."""

FREQUENCIES = (
    *(9, 37, 17, 8, 10, 8, 10, 5, 17, 11, 9, 9, 13, 9, 9, 6, 6, 10, 5, 5),
    *(6, 28, 29, 11, 10, 8, 12, 14, 8, 14, 19, 12, 15, 17, 42, 5, 14, 9, 13, 7),
)
"""Table 14: how many runs kept each of the paper's features 1 to 40."""

SUBSET = (2, 3, 9, 22, 23, 28, 31, 33, 34, 35)

GROUP_ACCURACIES = (0.920181, 0.976065, 0.913096, 0.955825)
GROUP_MILLISECONDS = (8228, 18212, 8154, 18150)
"""Table 15."""
