from fedpoison.clients import Attack, Knowledge


class Late(Attack):
    knows = Knowledge.HONEST_GRADIENTS

    def gradients(self, view):
        return view.honest.mean() + (view.round > 50)


class Noting(Attack):
    def gradients(self, view):
        view.diagnostics["error"] = 1e30
        return view.parameters


class Restless(Attack):
    def gradients(self, view):
        return view.parameters + (-1) ** view.round
