apiVersion: v2
name: numbers
version: 0.1.0
