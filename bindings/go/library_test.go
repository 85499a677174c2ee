package qkernels

import (
	"errors"
	"regexp"
	"testing"
)

func TestAMissingOrWrongLibrarySaysWhatToDo(t *testing.T) {
	for _, path := range []string{"/no/such/libqkernels.so.1", "libm.so.6"} {
		err := open(path, []*function{{name: "qk_version"}})
		if !errors.Is(err, NotLoaded) || !regexp.MustCompile(path+".*QKERNELS_LIBRARY").MatchString(err.Error()) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
