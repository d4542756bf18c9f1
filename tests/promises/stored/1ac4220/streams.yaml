format_version: 1
streams:
  - id: gate
    source: rtsp://admin:secret@127.0.0.1:9/main
    max_fps: 5
    options: {confidence: 0.5, classes: [red]}
    metadata: {place: "Porte d'entrée"}
  - {id: yard, source: "rtsp://127.0.0.1:9/yard"}
  - {id: shed, source: "rtsp://127.0.0.1:9/shed"}
