"""The inputs of an audit, and the people who are put into them."""
