package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

// brokenCustomer is the one whose orders some scenes refuse.
const brokenCustomer = "acme"

// scene is a kind of day that the playground can have. Each brings about one verdict
// of the status page.
type scene struct {
	Name, About string
	// burst is how many orders are written when the scene begins, and perSecond how many after that.
	burst, perSecond int
	// order changes an ordinary order. i counts those of the scene.
	order func(i int, o *order)
	// answer is the API's status for an order, or 0 for its usual one. calls are under way, with this one.
	answer func(o order, calls int) int
	// slow is added to the time of each call.
	slow time.Duration
	// deadly: an order of brokenCustomer kills the service.
	deadly bool
}

var scenes = []*scene{
	{Name: "well", About: "Nothing is wrong. Choose this to mend any other scene.", perSecond: 20},
	{
		Name: "stuck", About: "The API refuses the orders of one key, which pile up and are parked.", burst: 400, perSecond: 20,
		order: func(i int, o *order) {
			if i < 400 || i%10 == 0 {
				o.Customer, o.key, o.partition = brokenCustomer, brokenCustomer, 0
			}
		},
		answer: refuse(brokenCustomer),
	},
	{
		Name: "tenant-down", About: "The API refuses all the orders of one customer, which have many keys.", burst: 400, perSecond: 20,
		order: func(i int, o *order) {
			if i < 400 || i%5 == 0 {
				o.Customer, o.key = brokenCustomer, fmt.Sprint("order-", o.Order)
			}
		},
		answer: refuse(brokenCustomer),
	},
	{Name: "catching-up", About: "Thousands of orders come at once.", burst: 5000, perSecond: 20},
	{Name: "falling-behind", About: "The API takes four seconds for each call.", perSecond: 50, slow: 4 * time.Second},
	{Name: "no-keys", About: "Orders come without keys or customers, so most workers have nothing to do.", perSecond: 30, order: func(_ int, o *order) { o.key, o.Customer = "", "" }},
	{Name: "outage", About: "The API fails every call.", perSecond: 20, answer: always(http.StatusBadGateway)},
	{
		Name: "overload", About: "The API has room for only five calls at once.", burst: 200, perSecond: 20,
		answer: func(_ order, calls int) int {
			if calls > 5 {
				return http.StatusServiceUnavailable
			}
			return 0
		},
	},
	{Name: "dead-letters", About: "The API calls every order invalid.", perSecond: 20, answer: always(http.StatusUnprocessableEntity)},
	{
		Name: "partition-stopped", About: "The API refuses hundreds of orders on one partition, which have no key or customer in common.", burst: 1500, perSecond: 20,
		order: func(i int, o *order) {
			if i < 1500 || o.partition == 0 {
				o.key, o.partition = fmt.Sprint("order-", o.Order), 0
			}
			if o.partition == 0 && i%2 == 0 {
				o.Customer = fmt.Sprint("guest-", o.Order)
			}
		},
		answer: refuse("guest-"),
	},
	{
		Name: "crash", About: "One order kills the service each time that it is handled. The hunt for it takes about 20 s.", perSecond: 10, deadly: true,
		order: func(i int, o *order) {
			if i == 0 {
				o.Customer = brokenCustomer
			}
		},
	},
}

func always(status int) func(order, int) int { return func(order, int) int { return status } }

// refuse is an API that refuses the customers whose names begin so.
func refuse(prefix string) func(order, int) int {
	return func(o order, _ int) int {
		if strings.HasPrefix(o.Customer, prefix) {
			return http.StatusForbidden
		}
		return 0
	}
}

func sceneNamed(name string) (*scene, error) {
	var names []string
	for _, s := range scenes {
		names = append(names, s.Name)
	}
	i := slices.Index(names, strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(strings.TrimSpace(name))))
	if i < 0 {
		return nil, fmt.Errorf("the scene is %q, want one of %s", name, strings.Join(names, ", "))
	}
	return scenes[i], nil
}

type order struct {
	Order     int    `json:"order"`
	Customer  string `json:"customer"`
	key       string
	partition int32
}

// newOrder returns the scene's order i, which has that number among all orders.
func (s *scene) newOrder(i, number int) order {
	customer := rand.Int32N(1000)
	o := order{Order: number, Customer: fmt.Sprint("customer-", customer), partition: customer % playPartitions}
	if o.key = o.Customer; s.order != nil {
		s.order(i, &o)
	}
	return o
}
