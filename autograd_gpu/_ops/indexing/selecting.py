__all__: list[str] = []


class Methods:
    pass
