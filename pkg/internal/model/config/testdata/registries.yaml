# Every key of a k3s or RKE2 registries.yaml.
mirrors:
  docker.io:
    endpoint:
      - "https://harbor.example.com"
      - localhost:5000
      - http://10.0.0.7:8081/v2/proxy/
    rewrite:
      "^library/(.*)": "hub/official/$1"
      "^rancher/": ""
  quay.io:
  gcr.io:
  "[2001:db8::7]:5000":
  "*":
    endpoint: [cache.example.com:8443]
configs:
  harbor.example.com:
    auth:
      username: robot$edge
      password: 007123 # stays text
    tls:
      ca_file: /etc/keelson/harbor ca.crt
      cert_file: /etc/keelson/node.crt
      key_file: /etc/keelson/node.key
  registry-1.docker.io:
    auth:
      auth: YW5uOnBhOnNz
  "[2001:db8::7]:5000":
    auth:
      identity_token: refresh-me
  gcr.io:
    auth:
      username: _json_key
      password: |
        {
          "type": "service_account"
        }
  quay.io:
    tls: {insecure_skip_verify: true}
  "*":
    tls:
      insecure_skip_verify: true
