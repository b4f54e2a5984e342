"""An ordinary Flower app. Two lines of it come from fedpoison."""
