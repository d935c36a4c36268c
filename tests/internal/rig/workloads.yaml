apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  greeting: from the ConfigMap
---
apiVersion: v1
kind: Secret
metadata:
  name: credentials
stringData:
  password: from-the-Secret-5f1c9a
---
apiVersion: v1
kind: Pod
metadata:
  name: exposed
  labels: {app: exposed}
spec:
  containers:
    - name: demo
      image: localhost/demo:1
      imagePullPolicy: Never
      ports:
        - {containerPort: 8080, hostPort: 8081}
      resources:
        limits: {memory: 64Mi}
      volumeMounts:
        - {name: settings, mountPath: /settings}
        - {name: credentials, mountPath: /credentials}
  volumes:
    - name: settings
      configMap: {name: settings}
    - name: credentials
      secret: {secretName: credentials}
---
apiVersion: v1
kind: Service
metadata:
  name: exposed
spec:
  type: NodePort
  selector: {app: exposed}
  ports:
    - {port: 80, targetPort: 8080, nodePort: 30080}
