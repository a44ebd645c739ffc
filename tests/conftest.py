def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=30, metavar="N", help="how many generated programs to check")
    parser.addoption("--program-seed", type=int, default=0, metavar="S", help="which generated programs to check")
