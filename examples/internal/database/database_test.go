package database

import "testing"

func TestAddressMustSayWhereTheServerIs(t *testing.T) {
	for address, want := range map[string]bool{
		"postgres://u:p@db.invalid/app":            true,
		"postgresql://a.invalid:1,b.invalid:2/app": true,
		"postgres:///app?host=db.invalid":          true,
		"postgres:///app":                          false,
		"postgres://:5432/app":                     false,
		"postgres://db.invalid/app?host=":          false,
		"mysql://db.invalid/app":                   false,
		"app":                                      false,
	} {
		if got := namesHost(address); got != want {
			t.Errorf("%q: got %v", address, got)
		}
	}
}
