services:
  tools:
    image: localhost/rollcage-busybox:test
    command: sleep 600
