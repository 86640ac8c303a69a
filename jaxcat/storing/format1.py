import pickle

Reader = pickle.Unpickler


def holds_results(found):
    return True


def migrated(found):
    return found
