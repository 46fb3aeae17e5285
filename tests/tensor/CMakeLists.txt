quantd_test(tensor_test
  SOURCES scalar_codec_test.cc tensor_test.cc
  LINKS quantd_tensor quantd_conformance_data)
