quantd_test(cpu_conformance_test SOURCES cpu_conformance_test.cc LINKS quantd_conformance hwy::hwy)
