"""All that vla-eval's LIBERO class uses of torch: reading a file of start states."""

import pickle
import zipfile


class Tensor:
    """SciPy looks for this in any module named torch."""


def load(path, weights_only):
    with zipfile.ZipFile(path) as archive:
        return pickle.loads(archive.read("archive/data.pkl"))
