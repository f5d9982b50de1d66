// Command loadgen sends AdmissionReviews to a port on loopback, or answers them with a constant patch.
//
// It differs from wrk in checking every answer, and in numbering requests without rebuilding them.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	port        = flag.Int("port", 0, "port on 127.0.0.1")
	certificate = flag.String("certificate", "", "the certificate to trust, or to serve")
	key         = flag.String("key", "", "its key, to serve")
	patch       = flag.String("serve-patch", "", "serve the JSON patch in this file instead of sending")
	path        = flag.String("path", "/mutate", "where to POST")
	bodies      = flag.String("bodies", "", "a file of bodies, one a line, sent in turn")
	expect      = flag.String("expect", "", "text that every answer must hold")
	first       = flag.Int64("first", 0, "the first serial number")
	connections = flag.Int("connections", 16, "callers, each with one connection")
	count       = flag.Int64("count", 10_000_000, "stop after this many requests")
	duration    = flag.Duration("duration", time.Second, "stop after this long")
	warmUp      = flag.Duration("warm-up", 0, "send for this long before timing")
	rate        = flag.Float64("rate", 0, "requests a second in all; 0 sends back to back")
	fresh       = flag.Bool("fresh", false, "each caller sends once, and its handshake is timed too")
	timeout     = flag.Duration("timeout", 10*time.Second, "for one request")
)

type tally struct {
	sync.Mutex
	latencies []float64
	failures  int
	fault     string
}

func (t *tally) note(took time.Duration, timed bool, err error) {
	t.Lock()
	defer t.Unlock()
	if err != nil {
		t.failures++
		t.fault = err.Error()
	} else if timed {
		t.latencies = append(t.latencies, took.Seconds())
	}
}

func main() {
	flag.Parse()
	if *patch != "" {
		log.Fatal(serveConstant())
	}
	requests, trust := readRequests(), readTrust()
	var (
		results tally
		sent    atomic.Int64
		callers sync.WaitGroup
	)
	began, cpuBefore := time.Now(), cpuSeconds()
	timedFrom := began.Add(*warmUp)
	end := timedFrom.Add(*duration)
	for range *connections {
		callers.Go(func() {
			c := caller{trust: trust}
			if !*fresh {
				if err := c.connect(); err != nil {
					results.note(0, false, err)
					return
				}
			}
			for {
				number := sent.Add(1) - 1
				if *rate > 0 {
					time.Sleep(time.Until(began.Add(time.Duration(float64(number) / *rate * 1e9))))
				}
				start := time.Now()
				if number >= *count || start.After(end) {
					return
				}
				err := c.call(requests[number%int64(len(requests))], *first+number)
				results.note(time.Since(start), !start.Before(timedFrom), err)
				if err != nil || *fresh {
					return
				}
			}
		})
	}
	callers.Wait()
	seconds, busy := time.Since(timedFrom).Seconds(), (cpuSeconds()-cpuBefore)/time.Since(began).Seconds()
	slices.Sort(results.latencies)
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"requests": len(results.latencies), "failures": results.failures, "fault": results.fault,
		"seconds": seconds, "busy": busy, "p50": quantile(results.latencies, 0.5),
		"p99": quantile(results.latencies, 0.99), "slowest": quantile(results.latencies, 1),
	}))
}

func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[min(len(sorted)-1, int(q*float64(len(sorted))))]
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
