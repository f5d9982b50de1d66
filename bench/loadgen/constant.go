package main

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"sync"
)

// serveConstant is the least that a webhook can do: read the body, echo its uid, and return one patch.
func serveConstant() error {
	const head = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"`
	encoded := base64.StdEncoding.EncodeToString(must(os.ReadFile(*patch)))
	tail := `","allowed":true,"patchType":"JSONPatch","patch":"` + encoded + `"}}`
	buffers := sync.Pool{New: func() any { return new(bytes.Buffer) }}
	answer := func(w http.ResponseWriter, r *http.Request) {
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		if _, err := buffer.ReadFrom(r.Body); err != nil {
			return
		}
		_, rest, _ := bytes.Cut(buffer.Bytes(), []byte(`"uid":"`))
		uid, _, _ := bytes.Cut(rest, []byte(`"`))
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", fmt.Sprint(len(head)+len(uid)+len(tail)))
		fmt.Fprintf(w, "%s%s%s", head, uid, tail)
	}
	server := http.Server{
		Addr:    fmt.Sprintf("127.0.0.1:%d", *port),
		Handler: http.HandlerFunc(answer),
		// An empty map turns HTTP/2 off, so that every server here speaks the same protocol.
		TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){},
	}
	return server.ListenAndServeTLS(*certificate, *key)
}
