version: v2
lint:
  # Its names are fixed by Karmada.
  ignore:
    - karmada
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_RPC
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
