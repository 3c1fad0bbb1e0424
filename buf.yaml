version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  ignore_only:
    # ztunnel fixes every name under istio/, and Enrollment's modes are spelled to match.
    ENUM_VALUE_PREFIX: [proto/istio, proto/ambit/v1/enrollment.proto, proto/ambit/v1/agent.proto]
    ENUM_ZERO_VALUE_SUFFIX: [proto/istio, proto/ambit/v1/enrollment.proto, proto/ambit/v1/agent.proto]
    FIELD_LOWER_SNAKE_CASE: [proto/istio]
    PACKAGE_VERSION_SUFFIX: [proto/istio]
breaking:
  use:
    - FILE
