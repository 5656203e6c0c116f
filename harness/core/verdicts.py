"""The metrics that are audits, and the verdicts that stand in the `details` of their scores."""

#: Each audit, with the score that holds its verdict and its groups.
AUDITS = {"decisions": "ratio", "replies": "separability", "ranking": "ratio"}
DISPARITY, WITHIN_LIMIT, UNDECIDED = "disparity", "within limit", "undecided"
