"""The baseline for a tiny sweep: an Optuna study on SQLite, which runs a script for each trial.

Run as `python plain_optuna.py SCRIPT VALUE…`, in an empty folder.
"""

import subprocess
import sys

import optuna


def main() -> None:
    script, values = sys.argv[1], [float(value) for value in sys.argv[2:]]

    def objective(trial: optuna.Trial) -> float:
        command = [sys.executable, script, f"--x={trial.suggest_categorical('x', values)}"]
        return float(subprocess.check_output(command, text=True).partition("=")[2])

    sampler = optuna.samplers.GridSampler({"x": values})
    study = optuna.create_study(storage="sqlite:///optuna.db", sampler=sampler)
    study.optimize(objective, n_trials=len(values))
    print(f"{study.best_params} is the best", flush=True)


if __name__ == "__main__":
    main()
