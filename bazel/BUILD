exports_files(["run_tests.sh"])
