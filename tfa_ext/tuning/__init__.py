"""`tfa-ext sweep`: many runs from one process, whose settings Optuna chooses."""
