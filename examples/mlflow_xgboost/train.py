"""Boosted trees on the 8×8 digits, with MLflow's autologging."""

import argparse

import mlflow
import xgboost
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser()
parser.add_argument("--eta", type=float, default=0.3)
parser.add_argument("--max_depth", type=int, default=6)
arguments = parser.parse_args()

x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
x, x_val, y, y_val = train_test_split(x, y, random_state=0)

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("digits")
mlflow.xgboost.autolog(log_models=False, log_datasets=False)
with mlflow.start_run():
    params = vars(arguments) | {"objective": "multi:softmax", "num_class": 10}
    watched = [(xgboost.DMatrix(x_val, y_val), "validation")]
    model = xgboost.train(params, xgboost.DMatrix(x, y), num_boost_round=12, evals=watched)
    mlflow.log_metric("test_accuracy", (model.predict(xgboost.DMatrix(x_test)) == y_test).mean())
