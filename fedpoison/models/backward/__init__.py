"""Ways to take many gradients of a module. `chooser.py` picks among them."""
