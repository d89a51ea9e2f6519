package ledger

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type note struct {
	Text string `json:"text"`
}

func (n *note) Validate() error {
	if n.Text == "" {
		return errors.New("it has no text")
	}
	return nil
}

func decodeNote(data map[string]string) (note, *UnreadableError) {
	return NewTable[note](nil, "note").decode(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "pinwatch-note-7f"}, Data: data})
}

func TestDecodeIgnoresWhatALaterBuildMayAdd(t *testing.T) {
	record, bad := decodeNote(map[string]string{"format": "1", "record.json": `{"text":"hi","colour":"red"}`, "extra": ""})
	require.Nil(t, bad)
	assert.Equal(t, note{Text: "hi"}, record)
}

func TestDecodeNamesWhatIsWrongAndReturnsNoPartOfIt(t *testing.T) {
	for _, c := range []struct{ format, record, cause string }{
		{"", `{"text":"hi"}`, "no format version"},
		{"0", `{"text":"hi"}`, "no format version"},
		{"one", `{"text":"hi"}`, "no format version"},
		{"2", `{"text":"hi"}`, "upgrade pinwatch"},
		{"2", `not JSON`, "upgrade pinwatch"},
		{"1", ``, "corrupt"},
		{"1", `{"text":"hi"`, "corrupt"},
		{"1", `{"text":"hi","text":7}`, "corrupt"},
		{"1", `[]`, "corrupt"},
		{"1", `null`, "it has no text"},
	} {
		record, bad := decodeNote(map[string]string{"format": c.format, "record.json": c.record})
		require.NotNil(t, bad, c)
		assert.Zero(t, record, c)
		assert.Equal(t, "7f", bad.ID)
		assert.ErrorContains(t, bad, c.cause)
		assert.ErrorContains(t, bad, "pinwatch-note-7f")
	}
	_, bad := decodeNote(nil)
	assert.NotNil(t, bad)
}
