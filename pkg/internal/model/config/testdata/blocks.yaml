apiVersion: keelson.dev/v1
kind: Config
spec:
  stacks:
    coredns:
      patches:
        - kind: ConfigMap
          metadata: {name: coredns}
          data:
            spaces: |
              name = 
              b  
            tab: |
              example.org {
              	forward . 192.0.2.2
              }
            blanks: |
              a








              b
