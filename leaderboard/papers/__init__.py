"""The papers' tables. Each folder holds the printed figures and the experiment behind them."""
