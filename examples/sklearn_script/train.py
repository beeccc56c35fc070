"""A scikit-learn script that can be swept. It has no epochs, so it reports once."""

import json
import sys

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from depthsweep import report

params, seed = json.loads(sys.argv[1]), int(sys.argv[2])

x, y = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(x, y, test_size=300, random_state=0)
x, x_val, y, y_val = train_test_split(x, y, test_size=300, random_state=0)

forest = RandomForestClassifier(**params, random_state=seed).fit(x, y)
report(
    val_error=100 * (1 - forest.score(x_val, y_val)),
    test_error=100 * (1 - forest.score(x_test, y_test)),
)
