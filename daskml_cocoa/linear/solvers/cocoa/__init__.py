"""CoCoA. The rounds are in `dual` and `primal`, and the local solves beside them.

In the primal form, a damped step depends on how much the blocks have actually interfered, so
unrelated features cost few extra rounds. The dual form does not adapt so, because frequent features
do move together, and larger steps diverge. It gives each feature a step that suits its scale.
"""
