package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"
)

// Each marker in a body is overwritten with the request's serial number, which has as many digits.
const marker = "SERIALNUMBER"

type request struct {
	text    []byte
	markers []int
}

func readRequests() (requests []request) {
	for body := range bytes.SplitSeq(bytes.TrimSpace(must(os.ReadFile(*bodies))), []byte("\n")) {
		const head = "POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
		r := request{text: fmt.Appendf(nil, head, *path, len(body), body)}
		for at := 0; ; at += len(marker) {
			found := bytes.Index(r.text[at:], []byte(marker))
			if found < 0 {
				break
			}
			at += found
			r.markers = append(r.markers, at)
		}
		requests = append(requests, r)
	}
	return requests
}

func readTrust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(*certificate)))
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", NextProtos: []string{"http/1.1"}}
}

type caller struct {
	trust  *tls.Config
	conn   *tls.Conn
	reader *bufio.Reader
	text   []byte
	answer bytes.Buffer
}

func (c *caller) connect() (err error) {
	c.conn, err = tls.DialWithDialer(&net.Dialer{Timeout: *timeout}, "tcp", fmt.Sprintf("127.0.0.1:%d", *port), c.trust)
	c.reader = bufio.NewReader(c.conn)
	return err
}

func (c *caller) call(r request, number int64) error {
	if c.conn == nil {
		if err := c.connect(); err != nil {
			return err
		}
	}
	serial := fmt.Appendf(nil, "%0*d", len(marker), number)
	c.text = append(c.text[:0], r.text...)
	for _, at := range r.markers {
		copy(c.text[at:], serial)
	}
	if err := c.conn.SetDeadline(time.Now().Add(*timeout)); err != nil {
		return err
	}
	if _, err := c.conn.Write(c.text); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	c.answer.Reset()
	if _, err := c.answer.ReadFrom(response.Body); err != nil {
		return err
	}
	if response.Close {
		// A worker that is being replaced says so. The next call connects afresh, and is timed with its handshake.
		c.conn.Close()
		c.conn = nil
	}
	answer := c.answer.Bytes()
	for _, wanted := range [][]byte{serial, []byte(`"allowed":true`), []byte(*expect)} {
		if response.StatusCode != http.StatusOK || !bytes.Contains(answer, wanted) {
			return fmt.Errorf("wanted 200 with %s, got %d: %.400s", wanted, response.StatusCode, answer)
		}
	}
	return nil
}
