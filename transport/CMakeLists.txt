quantd_library(quantd_transport
  SOURCES address.cc convert.cc credentials.cc frame.cc region.cc wire.cc
  LINKS quantd_proto quantd_tensor OpenSSL::SSL)

# Apart from the rest, so that a client links no operator.
quantd_library(quantd_descriptions
  SOURCES descriptions.cc
  LINKS quantd_transport quantd_engine)
