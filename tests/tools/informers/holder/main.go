// The holder runs client-go informers on the Flunders of one namespace.
//
//	holder KUBECONFIG NAMESPACE COUNT
//
// It answers each line of standard input with a report. The line "cut" first closes every connection,
// as a restart of a load balancer would.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
)

// Each client stands for one controller, and has a connection of its own.
const informersPerClient = 50

var flunders = schema.GroupVersionResource{Group: "wardle.example.com", Version: "v1alpha1", Resource: "flunders"}

type report struct {
	Opened  int64          `json:"opened"`  // watches so far
	Ended   int64          `json:"ended"`   // how many of those are over
	Beacons map[string]int `json:"beacons"` // how many informers hold each resourceVersion of the Flunder "beacon"
}

var opened, ended atomic.Int64

// countedWatch counts its end. An informer stops each watch that it is done with, whatever the cause.
type countedWatch struct {
	watch.Interface
	once sync.Once
}

func (w *countedWatch) Stop() {
	w.once.Do(func() { ended.Add(1) })
	w.Interface.Stop()
}

func main() {
	config := must(clientcmd.BuildConfigFromFlags("", os.Args[1]))
	namespace, count := os.Args[2], must(strconv.Atoi(os.Args[3]))
	dialer := connrotation.NewDialer((&net.Dialer{}).DialContext)
	config.Dial = dialer.DialContext
	config.QPS = -1 // client-go's own rate limit would spread the reconnects out

	var client dynamic.ResourceInterface
	var stores []cache.Store
	for i := range count {
		if i%informersPerClient == 0 {
			client = must(dynamic.NewForConfig(rest.CopyConfig(config))).Resource(flunders).Namespace(namespace)
		}
		stores = append(stores, startInformer(client))
	}

	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		r := report{opened.Load(), ended.Load(), map[string]int{}}
		for _, store := range stores {
			if beacon, found, _ := store.GetByKey(namespace + "/beacon"); found {
				r.Beacons[beacon.(metav1.Object).GetResourceVersion()]++
			}
		}
		if orders.Text() == "cut" {
			dialer.CloseAll()
		}
		os.Stdout.Write(append(must(json.Marshal(r)), '\n'))
	}
}

func startInformer(client dynamic.ResourceInterface) cache.Store {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			stream, err := client.Watch(ctx, options)
			if err != nil {
				return nil, err
			}
			opened.Add(1)
			return &countedWatch{Interface: stream}, nil
		},
	}
	informer := cache.NewSharedInformer(source, &unstructured.Unstructured{}, 0)
	go informer.RunWithContext(context.Background())
	return informer.GetStore()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal("holder: ", err)
	}
	return value
}
