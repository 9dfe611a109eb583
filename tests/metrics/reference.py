import numpy as np


def compute_reference_ccc(truth, prediction):
    """Lin's CCC in its published form, from Pearson's r."""
    truth, prediction = np.asarray(truth), np.asarray(prediction)
    return (2 * np.corrcoef(truth, prediction)[0, 1] * truth.std() * prediction.std()) / (
        truth.var() + prediction.var() + (truth.mean() - prediction.mean()) ** 2
    )
